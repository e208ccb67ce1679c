# Include this file, and extend .effectgate in a job whose image has effectgate on PATH:
#
#   fix:
#     extends: .effectgate
#     variables:
#       EFFECTGATE_URL: https://gateway.example.com
#       EFFECTGATE_SET: issue=$ISSUE
#     script:
#       - git clone "$CI_PROJECT_URL.git" work
#       - your-agent
#
# EFFECTGATE_SET            The trust rule's `inputs`, one NAME=VALUE a line.
# EFFECTGATE_PROXY          With "false", the job gets only the token and the base URLs.
# EFFECTGATE_DIRECT_ROUTE   With "allow", the job starts though it can reach GitLab without the
#                           gateway. Its agent can then use the job token there.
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
    # Each value is one argument behind --set=, so none can become an option or the URL.
    - |
      effectgate_exports=$(printf '%s\n' "${EFFECTGATE_SET:-}" | {
        set -- "$EFFECTGATE_URL"
        [ "${EFFECTGATE_PROXY:-}" != false ] || set -- "$@" --no-proxy
        [ "${EFFECTGATE_DIRECT_ROUTE:-}" = allow ] || set -- "$@" ${CI_SERVER_URL:+"--out-of-reach=$CI_SERVER_URL"}
        while read -r value; do [ -z "$value" ] || set -- "$@" "--set=$value"; done
        effectgate exchange "$@"
      }) || exit
      unset EFFECTGATE_ID_TOKEN CI_JOB_TOKEN CI_REPOSITORY_URL CI_REGISTRY_PASSWORD CI_DEPENDENCY_PROXY_PASSWORD CI_DEPLOY_PASSWORD
      eval "$effectgate_exports"
