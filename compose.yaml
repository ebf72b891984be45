# NEXTITEM_EXPORT=./runs/shop/export docker compose up --build
services:
  nextitem:
    build:
      context: .
      target: serving
    # TF Serving has no authentication, so only this machine may reach it.
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - type: bind
        source: ${NEXTITEM_EXPORT:?Set it to the export folder of a run}
        target: /models/nextitem
        read_only: true
        bind:
          create_host_path: false
    restart: unless-stopped
