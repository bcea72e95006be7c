"""Pull requests."""

from bot.forge.errors import Refused
from bot.forge.github.api import RepoApi
from bot.forge.github.payloads import pull_request_of
from bot.forge.model import PullRequest

MARK_READY = (
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
)


class PullVerbs(RepoApi):
    async def pull(self, number: int) -> PullRequest:
        return pull_request_of(await self.get(f"pulls/{number}"))

    async def open_pull_of(self, branch: str) -> PullRequest | None:
        owner = (await self.name()).partition("/")[0]
        listed = await self.get("pulls", head=f"{owner}:{branch}", state="open")
        return await self.pull(listed[0]["number"]) if listed else None

    async def create_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return pull_request_of(await self.post("pulls", draft=True, **fields))
        except Refused as refusal:
            if refusal.status_code != 422 or "draft" not in str(refusal).lower():
                raise
        return pull_request_of(await self.post("pulls", **fields))  # some plans have no drafts in private repositories

    async def edit_pull(self, number: int, title: str, body: str, base: str | None) -> PullRequest:
        retarget = {"base": base} if base else {}
        return pull_request_of(await self.patch(f"pulls/{number}", title=title, body=body, **retarget))

    async def mark_ready(self, pull: PullRequest) -> None:
        await self.query(MARK_READY, id=pull.handle)

    async def close_pull(self, number: int) -> None:
        await self.patch(f"pulls/{number}", state="closed")
