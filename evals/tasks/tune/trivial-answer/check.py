from evals.checks import answer_is

answer_is(r"v?4\.17\.2", "sailors", "almanac", "ISC")
