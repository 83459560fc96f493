format: jb-book
root: book/index
parts:
  - caption: Chapters
    numbered: 1
    chapters:
      - file: notebooks/01_model
      - file: notebooks/02_bayesian_inference
      - file: notebooks/03_estimators
      - file: notebooks/04_trading_attacks
      - file: notebooks/05_electricity
      - file: notebooks/06_constrained_tabular
      - file: notebooks/07_defences
      - file: notebooks/08_todays_forecasters
  - caption: Manual
    chapters:
      - file: book/manual/commands
      - file: book/manual/forecast
      - file: book/manual/forecast_defences
      - file: book/manual/tabular
      - file: book/manual/tabular_defences
      - file: book/manual/trees
      - file: book/manual/audit_forecaster
      - file: book/manual/advice
      - file: book/manual/audit_classifier
      - file: book/manual/models
      - file: book/manual/frames
      - file: book/manual/chronos
      - file: book/manual/leaderboard
      - file: book/manual/covariates
      - file: book/manual/training_covariates
      - file: book/manual/files
      - file: book/manual/ci
      - file: book/manual/sweeps
      - file: book/manual/data
  - caption: Reference
    chapters:
      - file: book/notation
      - file: book/scorecard
      - file: book/benchmarks
      - file: book/errata
      - file: book/api/forecast
      - file: book/api/tabular
      - file: book/api/audits
      - file: book/tour
      - file: book/responsible_use
      - file: book/bibliography
