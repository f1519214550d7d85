from evals.checks import answer_is

answer_is("91", "30", "45", "26", "60", "120", "140", "315")
