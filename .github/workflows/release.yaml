# Publishes the image and the chart of a version's tag. "Publishing a release" in docs/install.md
# says what to set first.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

concurrency:
  group: release-${{ github.ref_name }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with: {persist-credentials: false}
      - run: scripts/test -q -m "not live"

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with: {persist-credentials: false}

      - name: Check the versions, and package the chart
        run: |
          : "${REGISTRY:?Set the repository variable REGISTRY to HOST/PATH}"
          scripts/package-chart "$GITHUB_REF_NAME" "$REGISTRY/moorage" "$RUNNER_TEMP"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"

      - name: Build the image, and run it as the chart does
        run: |
          docker build --pull --tag "$REGISTRY/moorage:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          moorage() {
            docker run --rm --read-only --cap-drop ALL --network none \
              --volume "$PWD/examples:/examples:ro" "$REGISTRY/moorage:$VERSION" "$@"
          }
          test "$(moorage --version)" = "moorage $VERSION"
          moorage run --help
          moorage plan /examples/pools/cluster --require-fit

      # The image goes first, so that no published chart names one that is missing.
      - name: Publish
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY_USERNAME:?Set this secret}" "${REGISTRY_PASSWORD:?Set this secret}"
          login=("${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin)
          printenv REGISTRY_PASSWORD | docker login "${login[@]}"
          printenv REGISTRY_PASSWORD | helm registry login "${login[@]}"
          docker push "$REGISTRY/moorage:$VERSION"
          helm push "$RUNNER_TEMP/moorage-$VERSION.tgz" "oci://$REGISTRY/charts"
