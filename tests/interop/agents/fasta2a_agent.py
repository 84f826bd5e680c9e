"""fasta2a_agent.py PORT MODEL_URL: a stock pydantic-ai agent, served by fasta2a."""

import sys

import uvicorn
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

port, model_url = int(sys.argv[1]), sys.argv[2]
agent = Agent(OpenAIChatModel("mock", provider=OpenAIProvider(base_url=f"{model_url}/v1")))
uvicorn.run(agent_to_a2a(agent, url=f"http://localhost:{port}"), port=port)
