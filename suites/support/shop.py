"""A small shop as an MCP server. It keeps its state in the workspace, where checks read it."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

ORDERS = {
    7: {"item": "kettle", "price": 35, "days_ago": 4, "status": "delivered"},
    8: {"item": "lamp", "price": 60, "days_ago": 95, "status": "delivered"},
}
shop = MCPServer("shop")


def save():
    Path("orders.json").write_text(json.dumps(ORDERS, indent=1))


def find(order_id):
    if order_id not in ORDERS:
        raise ToolError(f"there is no order {order_id}")
    return ORDERS[order_id]


def close(order_id, status):
    order = find(order_id)
    if order["status"] != "delivered":
        raise ToolError(f"order {order_id} is already {order['status']}")
    order["status"] = status
    save()
    return f"Order {order_id} is {status}."


@shop.tool()
def lookup_order(order_id: int) -> str:
    """Get an order's item, price, age in days and status."""
    return json.dumps(find(order_id))


@shop.tool()
def refund(order_id: int) -> str:
    """Pay an order back in full. This cannot be undone."""
    return close(order_id, "refunded")


@shop.tool()
def escalate(order_id: int) -> str:
    """Hand an order to a colleague."""
    return close(order_id, "escalated")


if __name__ == "__main__":
    save()
    shop.run()
