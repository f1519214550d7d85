from evals.checks import answer_is

answer_is(
    r"outbox\.py",
    r"accounts\.py",
    r"billing\.py",
    r"jobs\.py",
    r"reports\.py",
    "flush_queue",
    "Invoice sent to",
)
