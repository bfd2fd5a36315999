def build_order(needs, target):
    """`needs` maps a target to those that must be built before it."""
    order = []

    def visit(name, trail):
        if name in trail:
            raise ValueError(f"{name} needs itself")
        if name not in order:
            for other in needs.get(name, []):
                visit(other, [*trail, name])
            order.append(name)

    visit(target, [])
    return order
