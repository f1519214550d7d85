from service.limits import MAX_UPLOAD_MB


def too_big(megabytes):
    return megabytes > MAX_UPLOAD_MB
