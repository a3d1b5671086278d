name: verifiers
entry: verifiers_bridge:Verifiers
call_seconds: 600  # a harness installs itself at its first start, and a runtime may pull an image
args:
  taskset: null  # a folder, name==1.2, or an id beside env.path or env.requirement. null takes a small example
  options: {}  # the [env.taskset] table, or load_environment's arguments: +env.args.options.size=3
  harness: null  # an id or a table. null takes the package's own, or else the plain chat loop
  runtime: null  # subprocess, docker, or a table. null takes the package's own, or else subprocess
  config: {}  # the rest of the [env] table
  eval_taskset: null
  eval_options: null  # replaces options in eval
  eval_share: 0.1  # held out by hash, unless eval has tasks of its own
  endless_tasks: 1000  # read from an infinite taskset
  solution: []  # replies and {name, arguments} calls that earn full reward; {field} is the task's
  reward_range: null  # null follows the rewards' weights
  stochastic: false
  lenient_rewards: false  # true scores a reward function that raises as 0
  trust_model_code: false  # true lets a harness or a reward run the model's code outside a container
  refused_hosts: [pinference.ai, primeintellect.ai, openai.com, anthropic.com]
  secrets: []  # variables that the package needs, redacted from all it says
  variables: []
