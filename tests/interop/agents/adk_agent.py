"""adk_agent.py PORT MODEL_URL: a stock Google ADK agent."""

import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import Gemini

port, model_url = int(sys.argv[1]), sys.argv[2]
agent = LlmAgent(name="clerk", model=Gemini(model="gemini-mock", base_url=model_url))
uvicorn.run(to_a2a(agent, port=port), port=port)
