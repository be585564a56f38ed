# GitHub's own actions are taken by their tag. Any other needs a hash.
rules:
  unpinned-uses:
    config:
      policies:
        actions/*: ref-pin
  # The package that it installs is the one that it has just built, which has no dependencies.
  adhoc-packages:
    ignore: [release.yml]
