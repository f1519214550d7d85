from evals.checks import answer_is

answer_is("86(?:MB)?", "1375", "14", "215", "35")
