"""strands_agent.py PORT MODEL_URL: a stock Strands agent."""

import sys

from strands import Agent
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

port, model_url = int(sys.argv[1]), sys.argv[2]
model = OpenAIModel(client_args={"base_url": f"{model_url}/v1"}, model_id="mock")


def clerk(context_id: str) -> Agent:
    return Agent(model, name="clerk", description="Reads files.", callback_handler=None)


A2AServer(agent_factory=clerk, port=port).serve()
