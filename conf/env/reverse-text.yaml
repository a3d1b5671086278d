name: reverse-text
entry: reverse_text:ReverseText
path: ${shipped:envs/reverse-text}
args:
  unit: char  # char, or word to reverse the order of the words
  min_words: 4  # the length of generated texts
  max_words: 12
  file: null  # your own .txt, .jsonl, .csv, .tsv or .parquet; with a dataset, a pattern for its files (*train*)
  dataset: null  # a Hugging Face data set, as owner/name
  revision: null  # its branch, tag or commit
  column: text  # the column or key that holds the text
  max_texts: 100000  # how many of a file's or data set's texts are read
  max_chars: 1000  # longer texts from there are cut to this length
