"""`api: scripted`: a stand-in provider that speaks every wire format from a script.

A Python script may import `Conversation` and `Step` from here.
"""

from pytest_agentbench.gateway.scripted.conversation import Conversation, Message, Tool
from pytest_agentbench.gateway.scripted.steps import Step

__all__ = ["Conversation", "Message", "Step", "Tool"]
