FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
# As constraints, the lock file pins what Moorage needs and adds none of the development tools.
RUN python -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir --constraint requirements.lock . \
    && /opt/moorage/bin/pip uninstall --yes pip setuptools

FROM python:3.11-slim
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH
USER 65532:65532
ENTRYPOINT ["moorage"]
CMD ["run"]
