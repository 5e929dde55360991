# A nightly run on a Prefect work pool; docs/guides/operations.md has the commands.
# Workers need poc-core installed, and secrets in their own environment: all of this file is stored.
name: poc-core

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $POC_STUDY_DIR }}"

deployments:
  - name: nightly
    entrypoint: poc_core.flows.run_study
    parameters:
      study: study.toml
      timezone: UTC
      # params: { as_of: "@scheduled-1d" }
      # dask: tcp://scheduler:8786
    schedules:
      - cron: "30 2 * * *"
        timezone: UTC
    concurrency_limit: 1
    work_pool:
      name: poc
