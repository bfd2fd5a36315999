class Cache:
    def __init__(self, size):
        self.size = size
        self.items = {}

    def get(self, key):
        if key in self.items:
            self.items[key] = self.items.pop(key)
        return self.items.get(key)

    def put(self, key, value):
        self.items.pop(key, None)
        if len(self.items) >= self.size:
            del self.items[next(iter(self.items))]
        self.items[key] = value
