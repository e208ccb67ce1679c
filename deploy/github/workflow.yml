# An example. It expects action.yml and exchange in .github/actions/effectgate, and a runner that has
# effectgate and your agent on PATH and can reach the gateway.
name: Fix an issue

on:
  issues:
    types: [labeled]

permissions: {}

jobs:
  fix:
    if: github.event.label.name == 'agent'
    runs-on: self-hosted
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/effectgate
        with:
          url: https://gateway.example.com
          set: issue=${{ github.event.issue.number }}
      - run: your-agent "Fix issue $ISSUE on the branch agent/fix-$ISSUE, and open a pull request."
        env:
          ISSUE: ${{ github.event.issue.number }}
