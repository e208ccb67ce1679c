# Include this file, and extend .effectgate in a job whose image has effectgate on PATH:
#
#   fix:
#     extends: .effectgate
#     variables:
#       EFFECTGATE_URL: https://gateway.example.com
#       EFFECTGATE_OPTIONS: --set issue=$ISSUE
#     script:
#       - git clone "$CI_PROJECT_URL.git" work
#       - your-agent
#
# A job with a before_script of its own starts it with `!reference [.effectgate, before_script]`.
.effectgate:
  id_tokens:
    EFFECTGATE_ID_TOKEN:
      aud: $EFFECTGATE_URL
  variables:
    # The runner's own checkout would leave the job token in .git/config.
    GIT_STRATEGY: none
  before_script:
    - effectgate_exports=$(effectgate exchange $EFFECTGATE_OPTIONS)
    - unset EFFECTGATE_ID_TOKEN CI_JOB_TOKEN CI_REPOSITORY_URL CI_REGISTRY_PASSWORD CI_DEPENDENCY_PROXY_PASSWORD
    - eval "$effectgate_exports"
