vars:
  # What changes when heldout's code does.
  - code: pipeline

stages:
  configure:
    cmd: heldout stage configure
    deps:
      - ${code}
      - conf
      - modules
      - params.yaml
    outs:
      - outputs/config.yaml
      - outputs/config.json

  prepare:
    cmd: heldout stage prepare
    deps:
      - ${code}
      - ${data.path}
      - data # a second file, of targets or test rows, lives here
    params:
      - outputs/config.json: [data, schemes, holdout, split_seed]
    outs:
      - outputs/data.safetensors

  evaluate:
    foreach: ${schemes}
    do:
      cmd: heldout stage evaluate ${item}
      deps:
        - ${code}
        - outputs/data.safetensors
      params:
        - outputs/config.json:
            - fitting.${item}
      outs:
        - outputs/schemes/${item}

  final:
    cmd: heldout stage final
    deps:
      - ${code}
      - outputs/data.safetensors
    params:
      - outputs/config.json: [fitting.final]
    outs:
      - outputs/final.safetensors

  report:
    cmd: heldout stage report
    deps:
      - ${code}
      - outputs/data.safetensors
      - outputs/schemes
      - outputs/final.safetensors
    params:
      - outputs/config.json: [recipe, schemes, decide, intervals]
    outs:
      - outputs/report.html
      - outputs/figures
      - outputs/predicted.csv
    metrics:
      - outputs/metrics.json

  track:
    cmd: heldout stage track
    deps:
      - ${code}
      - outputs/data.safetensors
      - outputs/schemes
      - outputs/final.safetensors
      - outputs/report.html
      - outputs/metrics.json
    params:
      - outputs/config.json: [data, decide, intervals, tracking]
    outs:
      # Inside mlruns/, so that emptying the store logs again; persist keeps DVC's run cache from faking that.
      - mlruns/receipt.json:
          cache: false
          persist: true

plots:
  - predicted against observed:
      template: scatter
      x: observed
      y:
        outputs/predicted.csv: predicted
