name: terminal-bench
entry: terminal_bench:TerminalBench
path: ${shipped:envs/terminal-bench}
args:
  tasks_dir: null  # a folder of Harbor tasks. null takes the six small ones that are shipped
  names: []  # only these tasks; * and ? are wildcards
  exclude: []
  categories: []
  difficulties: []
  eval_share: 0.3  # of the tasks without the canary. flows.evaluate and flows.audit set it to 1
  runtime: auto  # podman, docker, or auto for the first of them that answers
  images: []  # [[name, substitute], ...] for docker_image and FROM
  build: false  # build a task's Dockerfile even if it names a docker_image
  containers: null  # episodes open at once. null fits them to the machine
  processes: 1024  # processes and threads in a container
  enforce_limits: true  # false runs without limits on CPU, memory and processes
  command_seconds: 120  # for a command, unless the agent asks for another timeout
  variables: []  # variables of this machine to set in every build and container
  secrets: []  # variables that a task gets only where its task.toml asks for them
  unisolated: []  # tasks whose tests run beside what the agent left running
