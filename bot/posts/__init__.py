"""What Cowhand writes on GitHub. Other people's and the model's text goes through one of these filters."""

from bot.text.outgoing import code, defuse, fenced, fit, plain
from cowhand.templates import Templates

post = Templates("bot", "posts", code=code, defuse=defuse, fenced=fenced, fit=fit, plain=plain)
