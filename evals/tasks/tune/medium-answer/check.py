from evals.checks import answer_is

answer_is("Maple", "Hazel", "Cedar", "Birch", "Rowan", "Alder")
