# AGENT_IMAGE=my-agent docker compose -f deploy/compose/compose.yaml up --build
name: fetchgate

services:
  fetchgate:
    image: fetchgate:0.1.0
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    networks: [inside, outside]
    ports: ["127.0.0.1:8080:8080"] # the A2A relay; never publish 3128
    volumes:
      # The folder, since a mounted file goes stale when an editor replaces it.
      - ./policy:/etc/fetchgate:ro
      - state:/var/lib/fetchgate
      - trust:/run/fetchgate
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      # It stands on both networks, and must not route between them.
      net.ipv4.ip_forward: 0
    mem_limit: 640m # above limits.memory and 64 MiB together
    restart: unless-stopped
    stop_grace_period: 30s # longer than limits.drain

  agent:
    image: ${AGENT_IMAGE:?name the image of your agent}
    depends_on:
      fetchgate:
        condition: service_healthy
    networks: [inside]
    env_file: agent.env
    volumes:
      # Certificates only. The CA's key is in `state`.
      - trust:/run/fetchgate:ro,nocopy
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  inside:
    internal: true
    driver_opts:
      # Otherwise an internal network still reaches the host's services. Needs Docker Engine 28.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
  outside:

volumes:
  state:
  trust:
