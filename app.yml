# The GitHub App manifest, and the one source of the App's permissions and events.
name: Cowhand
description: Label an issue or mention the bot, and a coding agent opens a pull request.
public: false

default_permissions:
  metadata: read # who may write to a repository
  contents: write # clone, and push the session's branch
  issues: write # comments, reactions and the label
  pull_requests: write # open, update and review
  workflows: write # merging the base needs it; the gateway refuses or holds the agent's own changes
  checks: read # CI results
  statuses: read # CI results from services that use commit statuses
  actions: read # workflow runs, and the log of a failing job
  members: read # team membership, where the operator limits use to teams

default_events:
  - issues
  - issue_comment
  - pull_request
  - pull_request_review
  - pull_request_review_comment
  - check_run
  - workflow_run
  - status
  - push
  - repository
