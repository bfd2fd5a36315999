"""`api: scripted`: a stand-in provider that speaks every API from a script.

A Python script may import `Conversation` and `ScriptStep` from here.
"""

from pytest_agentbench.gateway.scripted.conversation import ScriptedConversation as Conversation
from pytest_agentbench.gateway.scripted.steps import ScriptStep
from pytest_agentbench.llm.conversation import Message, Tool

__all__ = ["Conversation", "Message", "ScriptStep", "Tool"]
