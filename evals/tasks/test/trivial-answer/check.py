from evals.checks import answer_is

answer_is("7341", "17", "warning", "harbour", "weekly")
