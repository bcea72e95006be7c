"""Pull requests."""

from bot.forge.errors import Refused
from bot.forge.github.api import RepoApi
from bot.forge.github.payloads import pull_request_of
from bot.forge.model import PullRequest, ReviewRule, User

ASK_FOR_APPROVAL = ("required_approving_review_count", "require_code_owner_review", "require_last_push_approval")
CLASSIC_RULE = """
query($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) {
  pullRequest(number: $number) { baseRef { refUpdateRule { requiredApprovingReviewCount requiresCodeOwnerReviews } } }
} }"""
MARK_READY = (
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"
)


class PullVerbs(RepoApi):
    async def pull(self, number: int) -> PullRequest:
        return pull_request_of(await self.get(f"pulls/{number}"))

    async def pull_of(self, branch: str) -> PullRequest | None:
        owner = (await self.name()).partition("/")[0]
        listed = await self.get("pulls", head=f"{owner}:{branch}", state="all")
        best = max(listed, key=lambda each: (each["state"] == "open", each["number"]), default=None)
        return await self.pull(best["number"]) if best else None

    async def create_pull(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        try:
            return pull_request_of(await self.post("pulls", draft=True, **fields))
        except Refused as refusal:
            if refusal.status_code != 422 or "draft" not in str(refusal).lower():
                raise
        return pull_request_of(await self.post("pulls", **fields))  # some plans have no drafts in private repositories

    async def fork_owner(self, number: int) -> User | None:
        fork = (await self.pull(number)).fork
        return fork.owner if fork else None

    async def edit_pull(self, number: int, title: str | None, body: str | None, base: str | None) -> PullRequest:
        parts = {"title": title, "body": body, "base": base or None}
        changes = {name: value for name, value in parts.items() if value is not None}
        return pull_request_of(await self.patch(f"pulls/{number}", **changes)) if changes else await self.pull(number)

    async def mark_ready(self, pull: PullRequest) -> None:
        await self.query(MARK_READY, id=pull.handle)

    async def review_rule(self, pull: PullRequest) -> ReviewRule:
        rules = [*await self._ruleset_rules(pull), await self._classic_rule(pull)]
        return ReviewRule(
            requires_approval=any(rule.requires_approval for rule in rules),
            excludes_last_pusher=any(rule.excludes_last_pusher for rule in rules),
        )

    async def _ruleset_rules(self, pull: PullRequest) -> list[ReviewRule]:
        found = [rule.get("parameters") or {} for rule in await self.rules(pull.base) if rule["type"] == "pull_request"]
        return [
            ReviewRule(
                requires_approval=any(parameters.get(name) for name in ASK_FOR_APPROVAL),
                excludes_last_pusher=bool(parameters.get("require_last_push_approval")),
            )
            for parameters in found
        ]

    async def _classic_rule(self, pull: PullRequest) -> ReviewRule:
        """By REST, an App can read classic branch protection only if it may administer the repository."""
        answer = await self.query(CLASSIC_RULE, number=pull.number)
        base = answer["repository"]["pullRequest"]["baseRef"] or {}
        rule = base.get("refUpdateRule") or {}
        return ReviewRule(requires_approval=any(rule.values()))

    async def dismiss_review(self, number: int, review: int, reason: str) -> None:
        url = await self.url(f"pulls/{number}/reviews/{review}/dismissals")
        await self.client.put(url, data={"message": reason, "event": "DISMISS"})

    async def close_pull(self, number: int) -> None:
        await self.patch(f"pulls/{number}", state="closed")
