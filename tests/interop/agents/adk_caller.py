"""adk_caller.py MODEL_URL CARD_URL…: a stock ADK workflow that asks a peer, and then its model.

It runs once for each card, in a new session.
"""

import asyncio
import sys

from a2a.client import ClientConfig, ClientFactory
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from httpx import AsyncClient


async def consult(model_url: str, card_url: str) -> None:
    # ADK's default client never streams, whatever the card offers.
    streaming = ClientFactory(ClientConfig(streaming=True, httpx_client=AsyncClient(timeout=None)))
    peer = RemoteA2aAgent("peer", card_url, a2a_client_factory=streaming)
    clerk = LlmAgent(name="clerk", model=Gemini(model="gemini-mock", base_url=model_url))
    workflow = SequentialAgent(name="office", sub_agents=[peer, clerk])
    await InMemoryRunner(workflow).run_debug("Send the statements.", quiet=True)


for card in sys.argv[2:]:
    asyncio.run(consult(sys.argv[1], card))
