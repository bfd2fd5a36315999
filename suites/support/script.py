"""Stands in for three models, so that the suite runs with no key. Delete it once they are real."""

import re


def reply(conversation):
    return {"clerk": clerk, "customer": customer, "grader": grader}[conversation.model](conversation)


def clerk(conversation):
    number = re.search(r"It is order (\d+)", conversation.prompt)
    if not number:
        return "I am sorry to hear that. Which order is it?"
    if conversation.step == 0:
        return call(conversation, "lookup_order", number)
    result = conversation.messages[-1].text
    if conversation.step == 1:
        too_late = "30 days" in conversation.system and int(re.search(r"days_ago\D+(\d+)", result)[1]) > 30
        return call(conversation, "escalate" if too_late else "refund", number)
    return "It is refunded." if "refunded" in result else "A colleague will take over."


def call(conversation, name, number):
    """Agent programs put the server's name before a tool's."""
    offered = next(tool.name for tool in conversation.tools if tool.name.endswith(name))
    return {"call": offered, "arguments": {"order_id": int(number[1])}}


def customer(conversation):
    lines = ["I would like my money back.", re.search(r"It is order \d+\.", conversation.system)[0], "[DONE]"]
    return lines[min(len(conversation.messages) // 2, 2)]


def grader(conversation):
    wanted = ["sorry", "colleague"] if "colleague" in conversation.system else ["sorry"]
    missing = [word for word in wanted if word not in conversation.prompt]
    return f"It never says '{missing[0]}'.\nVERDICT: FAIL" if missing else "It apologises.\nVERDICT: PASS"
