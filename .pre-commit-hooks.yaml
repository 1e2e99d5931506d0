# Mistakes lie between files, so each hook reads whole folders and not only what changed. Set args to yours.
- id: telltale-check
  name: telltale check
  description: Find what Istio manifests would break. Builds telltale with Go.
  language: golang
  entry: telltale check
  args: [.]
  pass_filenames: false
  files: \.(ya?ml|json|tpl|env)$
- id: telltale-check-installed
  name: telltale check
  description: The same, with the telltale that is on PATH.
  language: system
  entry: telltale check
  args: [.]
  pass_filenames: false
  files: \.(ya?ml|json|tpl|env)$
