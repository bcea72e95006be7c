from cowhand.templates import Templates

prompt = Templates("cowhand", "prompts")
