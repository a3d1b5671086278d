name: wikispeedia
entry: wikispeedia:Wikispeedia
path: ${shipped:envs/wikispeedia}
args:
  graph: snap  # snap: the real data, downloaded once. mini: a small practice graph that needs no download
  data_dir: null  # read the real data from this folder, as archives or unpacked, instead of downloading it
  min_distance: 3  # tasks are spread evenly over these shortest-path lengths
  max_distance: 6
  pairs: null  # fixed [[source, target], ...] instead of sampled tasks
  page: links  # links, or text to show the article as well (snap only)
