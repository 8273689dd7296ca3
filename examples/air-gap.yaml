# An appliance with no internet, a static address and its data on a second disk.
apiVersion: kubetend/v1
kind: NodeConfig
artifacts:
  bundle: /media/usb/v1.37.3.tar
network:
  address: eth0
secrets:
  encryptAtRest: true
host:
  hostname: till-07
  interface:
    name: eth0
    address: 192.0.2.10/24
    gateway: 192.0.2.1
  dns:
    servers: [192.0.2.1]
    search: [shop.example.com]
  waitFor:
    mounts: [/var/lib]
  sysctls:
    fs.inotify.max_user_instances: 1024
