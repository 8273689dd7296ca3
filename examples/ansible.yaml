# Makes one cluster of the Debian or Ubuntu hosts in the groups control_planes and
# workers. The first control plane founds it.
#
#   ansible-playbook -i inventory -e kubetend_version=1.0.0 -e kubetend_dist=$PWD/dist examples/ansible.yaml
- name: Keep the hosts Kubernetes nodes
  hosts: control_planes:workers
  become: true
  vars:
    first: "{{ groups.control_planes[0] }}"
    node_role: "{{ 'control-plane' if 'control_planes' in group_names else 'worker' }}"
    arch: "{{ 'arm64' if ansible_facts.architecture == 'aarch64' else 'amd64' }}"
    package: kubetend_{{ kubetend_version }}_linux_{{ arch }}.deb
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ kubetend_dist }}/{{ package }}"
        dest: /var/cache/kubetend.deb
        mode: "0644"

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/kubetend.deb

    - name: Make the config's folder
      ansible.builtin.file:
        path: /etc/kubetend
        state: directory
        mode: "0755"

    - name: Write the config
      ansible.builtin.copy:
        dest: /etc/kubetend/node.yaml
        mode: "0600"
        validate: kubetend validate -f %s
        content: |
          apiVersion: kubetend/v1
          kind: NodeConfig
          # To upgrade, raise this. Leave it out to use 'kubetend upgrade' instead.
          version: v1.37.3
          role: {{ node_role }}
          labels:
            site: north

    - name: Ask whether the host is a node
      ansible.builtin.command:
        cmd: kubetend status -o json
      register: status
      changed_when: false
      failed_when: status.rc not in [0, 3]

    - name: Note whether it has yet to join
      ansible.builtin.set_fact:
        joining: "{{ inventory_hostname != first and not (status.stdout | from_json).name | default('') }}"

    - name: Bring up the first control plane, and the hosts that have joined
      ansible.builtin.command:
        cmd: kubetend up -o json
      when: not joining | bool
      register: up
      changed_when: up.rc == 0 and (up.stdout | from_json).changed

    - name: Make a token
      ansible.builtin.command:
        cmd: kubetend token create --role {{ node_role }} --ttl 1h
      delegate_to: "{{ first }}"
      throttle: 1
      when: joining | bool
      register: token
      changed_when: true
      no_log: true

    - name: Join
      ansible.builtin.command:
        cmd: kubetend up --join -
        stdin: "{{ token.stdout }}"
      when: joining | bool
      changed_when: true
      no_log: true
