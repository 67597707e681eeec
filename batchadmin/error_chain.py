def chain_of(error: BaseException) -> list[BaseException]:
    """The error, and all those that it was raised from or during, even where `from None` hides them."""
    found = list[BaseException]()
    waiting = [error]
    while waiting:
        each = waiting.pop()
        if not any(each is seen for seen in found):
            found.append(each)
            waiting += [earlier for earlier in (each.__context__, each.__cause__) if earlier is not None]
    return found
