def record(log, method):
    log.append(f"{type(method.__self__).__name__}:{method.__name__}")
