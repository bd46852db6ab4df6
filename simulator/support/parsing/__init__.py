"""Reading the text files and values that people type: one place for each spelling and each limit."""
