"""Bundler, RSpec and Minitest."""

import re

from worker.environment import versions
from worker.environment.project import Language, Project


def read(project: Project) -> None:
    pinned = re.search(r"^ruby ['\"]([\d.]+)", project.text("Gemfile"), re.MULTILINE)
    project.need("ruby", ".ruby-version", declared=versions.from_pin("ruby", pinned[1]) if pinned else "")
    project.recipe.env["GEM_HOME"] = "$HOME/.gems"
    project.recipe.path.append("$HOME/.gems/bin")
    bundled = ""
    if project.has("Gemfile"):
        project.set_up("bundle install")
        bundled = "bundle exec "
    if project.matching(r"^spec/.*_spec\.rb$"):
        project.tested_by(f"{bundled}rspec")
    elif not project.matching(r"^test/(.*_test|(.*/)?test_.*)\.rb$"):
        return
    elif project.has("bin/rails"):
        project.tested_by("bin/rails test")
    elif project.has("Rakefile"):
        project.tested_by(f"{bundled}rake test")
    else:
        project.tested_by(
            f"""{bundled}ruby -Ilib -Itest -e 'Dir["./test/**/{{*_test,test_*}}.rb"].each {{ require _1 }}'"""
        )


LANGUAGE = Language(
    "Ruby", r"Gemfile|Rakefile|[\w.-]+\.gemspec", ("rb",), ("rspec", "rake"), read, lambda project: True
)
