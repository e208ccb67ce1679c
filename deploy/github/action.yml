name: effectgate
description: Exchange this job's OpenID Connect token for a task token, and point later steps at the gateway.

inputs:
  url:
    description: The gateway's reverse listener, such as https://gateway.example.com
    required: true
  audience:
    description: The audience that the trust rule names. The default is the URL.
    default: ""
  set:
    description: The values that the trust rule lists in `inputs`, one NAME=VALUE a line.
    default: ""
  proxy:
    description: With false, later steps get only the token and the base URLs, and no proxy or CA.
    default: "true"

runs:
  using: composite
  steps:
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/exchange"
      env:
        GATEWAY_URL: ${{ inputs.url }}
        GATEWAY_AUDIENCE: ${{ inputs.audience }}
        GATEWAY_VALUES: ${{ inputs.set }}
        GATEWAY_PROXY: ${{ inputs.proxy }}
