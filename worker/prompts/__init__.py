from cowhand.templates import Templates

prompt = Templates("worker", "prompts")
