"""A CrewAI crew whose model has no function calling, which takes another path to the tool."""

from drivers import crewai


class Driver(crewai.Driver):
    native = False
