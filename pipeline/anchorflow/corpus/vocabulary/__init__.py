"""What is learnt about the words of a whole corpus, and the lexicon that turns tokens into counts."""
