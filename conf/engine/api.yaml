name: api
