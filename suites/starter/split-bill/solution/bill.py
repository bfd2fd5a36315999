def split(cents, people):
    if people < 1:
        raise ValueError("someone must pay")
    share, extra = divmod(cents, people)
    return [share + 1] * extra + [share] * (people - extra)
