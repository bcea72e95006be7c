from cowhand.templates import Templates

prompt = Templates("bot", "prompts")
