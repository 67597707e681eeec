from batchadmin import queries


def asked(result):
    """The one request that this run waits for."""
    (request,) = queries.instance_detail(result.instance).approvals
    return request


def state(result):
    return queries.instance_detail(result.instance).row.state
