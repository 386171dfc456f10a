project:
  type: website
  pre-render: scripts/pre_render.py
  post-render: scripts/post_render.py
  # The kernel imports from its working directory, so pages find the package `analysis`.
  execute-dir: project
  render:
    - index.qmd
    - about.qmd
    - foundations/*.qmd
    - case_studies/*.qmd
    - docs/*.md
    - docs/*.qmd

website:
  title: seulab
  description: Measuring sensitivity to subjective expected utility
  search: true
  page-navigation: true
  page-footer: >-
    seulab {{< var version >}} · [{{< var licence >}} licence](/about.qmd#licence) ·
    [How to cite](/about.qmd#how-to-cite) {{< var source_link >}}<br>
    The model and the two studies rebuilt here are Jeff Helzner's
    ([SEU Sensitivity Project](https://jeffhelzner.github.io/seu-sensitivity/), 2026).
  sidebar:
    style: docked
    search: true
    collapse-level: 1
    contents:
      - text: Home
        href: index.qmd
      - section: Get started
        contents:
          - docs/installation.md
          - docs/tutorial.md
          - foundations/your-utility.qmd
      - section: Fit your data
        contents:
          - docs/fitting.md
          - docs/tables.md
          - docs/reports.md
          - docs/after-a-fit.md
          - docs/theories.md
          - docs/mixed-gambles.qmd
          - docs/checks.qmd
          - docs/limits.md
      - section: Design a study
        contents:
          - docs/planning.md
          - docs/recovery.md
          - docs/adaptive.md
          - docs/model-recovery.md
          - docs/study-files.md
      - section: Foundations
        contents:
          - foundations/model.qmd
          - foundations/prior-predictive.qmd
          - foundations/recovery.qmd
          - foundations/calibration.qmd
          - foundations/concentrated-prior.qmd
          - foundations/risky-choices.qmd
          - foundations/pooling.qmd
          - foundations/learning.qmd
          - foundations/routes.qmd
          - foundations/designing.qmd
          - foundations/default-priors.qmd
          - foundations/safe-defaults.qmd
          - foundations/expected-utility.qmd
      - section: Case studies
        contents:
          - case_studies/people.qmd
          - case_studies/two-outcome-gambles.qmd
          - case_studies/language-models.qmd
      - section: Reference
        contents:
          - docs/reference.md
          - docs/api.qmd
          - docs/formats.md
          - docs/performance.md
      - section: Run and extend
        contents:
          - docs/pipeline.md
          - docs/clusters.md
          - docs/architecture.md
          - docs/add-a-component.md
          - docs/samplers.md
          - docs/importance-resampling.md
      - about.qmd

execute:
  freeze: auto
  daemon: false

bibliography: site/references.bib

filters:
  - site/typography.lua

format:
  html:
    # No theme with web fonts, and MathML rather than a script: the site needs no network.
    theme: [default, site/theme.scss]
    css: site/layout.css
    include-after-body:
      - text: <script src="/site/tables.js"></script>
    html-math-method: mathml
    toc: true
    code-overflow: wrap
    code-fold: true
    code-summary: Code
    fig-format: png
    fig-dpi: 130
    tbl-colwidths: false
    link-citations: true
    grid:
      body-width: 880px
      sidebar-width: 230px
      margin-width: 200px
