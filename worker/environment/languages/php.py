"""Composer and PHPUnit."""

from worker.environment import versions
from worker.environment.project import Language, Project
from worker.environment.tree import lookup, texts

# conda-forge has no Composer, so it comes from its makers.
GET_COMPOSER = (
    'type -P composer || (mkdir -p "$HOME/.local/bin" && cd "$HOME/.local/bin"'
    " && curl -fsSL -o composer https://getcomposer.org/download/latest-stable/composer.phar && chmod +x composer)"
)


def read(project: Project) -> None:
    manifest = project.json("composer.json")
    project.need("php", ".php-version", declared=versions.from_range(lookup(manifest, str, "require", "php")))
    project.recipe.path += [project.path_of("vendor/bin"), "$HOME/.local/bin"]
    required = lookup(manifest, dict, "require") | lookup(manifest, dict, "require-dev")
    if any("/" in name for name in required):
        project.recipe.setup.append(GET_COMPOSER)
        project.set_up("composer install --no-interaction --no-progress --ignore-platform-req='ext-*'")
    if "pestphp/pest" in required:
        project.tested_by("vendor/bin/pest")
    elif project.has("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml"):
        project.tested_by("vendor/bin/phpunit")
    elif script := texts(manifest, "scripts", "test"):
        project.tested_by(" && ".join(line.replace("@php ", "php ") for line in script))


LANGUAGE = Language("PHP", r"composer\.json", ("php",), ("phpunit",), read, lambda project: True)
