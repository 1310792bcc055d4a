from agents.cli import app

app(prog_name="twinpath-agent")
