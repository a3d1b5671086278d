name: alphabet-sort
entry: alphabet_sort:AlphabetSort
path: ${shipped:envs/alphabet-sort}
args:
  min_turns: 1  # user messages in an episode
  max_turns: 3
  min_names: 1  # names in each message
  max_names: 5
