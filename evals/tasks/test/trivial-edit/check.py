from evals.checks import holds

holds("import settings as s; assert (s.HOST, s.TIMEOUT, s.RETRIES, s.DEBUG) == ('localhost', 60, 3, False)")
